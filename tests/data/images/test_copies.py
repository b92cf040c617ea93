import numpy as np
import pytest
from PIL import Image, ImageEnhance

from nmax.data import audit
from nmax.data.images import copies, neighbours
from tests.data.images.fixtures import bars, loaded, part, picture, places, saved, write

SIZE = (96, 64)
EDITS = {
    "qualities": lambda image: [saved(image, "JPEG", quality=quality) for quality in range(30, 100, 7)],
    "formats": lambda image: [saved(image, format) for format in ("BMP", "WEBP", "GIF")],
    "symmetries": lambda image: [saved(image.transpose(turn), "JPEG") for turn in Image.Transpose],
    "thumbnail": lambda image: [saved(image.resize((30, 20)), "JPEG")],
    "brighter": lambda image: [saved(ImageEnhance.Brightness(image).enhance(1.2), "JPEG")],
    "cropped": lambda image: [saved(image.crop((4, 1, 95, 61)), "JPEG")],
}


def folder(root, images):
    return write(root, {f"{'ab'[i % 2]}/{i}.png": image for i, image in enumerate(images)})


def families(root, versions):
    return write(root, {f"{'ab'[i % 2]}/{i}-{n}.png": v for i, each in enumerate(versions) for n, v in enumerate(each)})


def require_whole_families(data, count):
    assert len({(name.split("-")[0], split) for name, split in places(data).items()}) == count
    assert len(set(data.decoded.copies.groups)) == count
    assert all(data.counts.values())


def seen(new, known):
    return copies.seen(new.decoded.signatures, new.decoded.digests, known.decoded.signatures, known.decoded.digests)


@pytest.mark.parametrize("edit", EDITS)
def test_copies_stay_in_one_split_and_are_known_later(edit):
    images = [picture(i, SIZE) for i in range(20)]
    require_whole_families(loaded(families("all", [[image, *EDITS[edit](image)] for image in images])), 20)
    later = loaded(families("later", map(EDITS[edit], images)))
    expected = [int(item.path[2:].split("-")[0]) < 12 for item in later.listing.items]
    assert seen(later, loaded(folder("known", images[:12]))).tolist() == expected


@pytest.mark.parametrize("clips", [6, 14])
def test_a_videos_frames_stay_in_one_split_though_its_ends_differ(clips):
    scenes = [picture(i, (128, 64)) for i in range(clips)]
    frames = [[scene.crop((x, 0, x + 64, 64)) for x in range(0, 60, 2)] for scene in scenes]
    require_whole_families(loaded(families("d", frames)), clips)


def test_versions_of_each_frame_do_not_hide_the_next(monkeypatch):
    monkeypatch.setattr(neighbours, "LEAF", 64)
    crops = [[picture(i, (96, 64)).crop((x, 0, x + 64, 64)) for x in (0, 2, 4)] for i in range(10)]
    versions = [[v for frame in frames for v in EDITS["qualities"](frame)] for frames in crops]
    require_whole_families(loaded(families("d", versions)), 10)


def test_turned_arrays_are_copies():
    images = np.stack([picture(i, (16, 16)) for i in range(30)])
    data = loaded((np.concatenate([images, np.rot90(images, axes=(1, 2))]), np.arange(60) % 2))
    assert data.decoded.copies.groups.tolist() == list(range(30)) * 2
    files = loaded(folder("d", [saved(picture(i, (16, 16)), "JPEG", quality=95) for i in (0, 99)]))
    assert seen(files, data).tolist() == [True, False]


SERIES = {
    "parts": part,
    "bars": lambda i: Image.fromarray(np.uint8(255 * bars(i))),
    "a scene a class": lambda i: Image.fromarray(np.asarray(picture(i % 2)) + np.uint8(bars(i)[:16, :, None] * 4)),
    "plain greys": lambda i: Image.new("L", (16, 16), i),
}


@pytest.mark.parametrize("kind", SERIES)
def test_a_series_is_split_as_asked_and_new_members_are_not_copies(kind):
    data = loaded(folder("d", map(SERIES[kind], range(80))))
    assert list(data.counts.values()) == pytest.approx([56, 12, 12], abs=3)
    assert not {"duplicates", "conflicting labels"} & {finding.kind for finding in audit.findings(data)}
    assert seen(loaded(folder("new", map(SERIES[kind], range(100, 160)))), data).mean() < 0.1


def test_copies_within_a_series_are_still_found():
    versions = [[part(i), part(i).transpose(Image.Transpose.FLIP_LEFT_RIGHT), saved(part(i), "BMP")] for i in range(40)]
    data = loaded(families("d", versions))
    assert len({(name.split("-")[0], split) for name, split in places(data).items()}) == 40
    assert seen(loaded(folder("again", [saved(part(i), "TIFF") for i in range(8)])), data).all()


def test_without_signatures_identical_files_are_known():
    assert copies.seen(np.zeros((2, 0)), np.uint64([5, 6]), None, np.uint64([6])).tolist() == [False, True]


def test_the_pairs_compared_grow_linearly_among_look_alikes():
    signatures = loaded((np.stack([part(i) for i in range(900)]), np.arange(900) % 2)).decoded.signatures
    assert 899 <= len(neighbours.links(signatures).first) <= neighbours.TREES * 900
