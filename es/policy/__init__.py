"""Features, the network and the policy file."""
