"""One module per subcommand. They import heavy libraries only when they run."""
