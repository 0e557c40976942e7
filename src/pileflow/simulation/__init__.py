"""The photon-level simulator, the only place where detector physics lives."""
