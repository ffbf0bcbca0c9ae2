from survcli.cli import main

main()
