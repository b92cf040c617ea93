"""From a file to stored pixels: decoding, framing, the cache, and the search for copies."""
