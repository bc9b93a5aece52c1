"""The chain, read through a CometBFT RPC node. It holds no key and sends no transaction."""
