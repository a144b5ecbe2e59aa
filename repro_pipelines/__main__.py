from repro_pipelines.cli import main

main()
