from lanewright.cli.main import main

main()
