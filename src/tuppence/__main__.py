from tuppence.cli import main

main()
