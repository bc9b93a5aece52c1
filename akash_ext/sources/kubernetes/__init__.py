"""Namespaces, nodes, pods and storage classes."""
