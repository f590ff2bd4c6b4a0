from ensemblekit.cli.main import main

main()
