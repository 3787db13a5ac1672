"""The operations that a graph is made of. `op` says what each must define."""
