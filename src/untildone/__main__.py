from untildone.cli import main

main()
