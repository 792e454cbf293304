"""One run over one stream: its options, plan, execution and output directory."""
