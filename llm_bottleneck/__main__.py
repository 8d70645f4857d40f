from llm_bottleneck.cli import main

main()
