from ar4e.cli import main

main()
