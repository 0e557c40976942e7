"""Whether a posterior can be trusted."""
