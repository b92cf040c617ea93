from nmax.cli import main

main()
