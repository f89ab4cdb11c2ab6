"""What NoLan is: the modes, their priors and the rule. Any process may import it, as it needs no engine."""
