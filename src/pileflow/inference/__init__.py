"""From counts to a posterior."""
