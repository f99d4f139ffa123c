"""The work, one package a stage. A stage imports only earlier ones."""
