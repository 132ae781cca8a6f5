from treecomp.cli import main

main()
