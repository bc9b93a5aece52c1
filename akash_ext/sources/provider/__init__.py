"""The provider and its inventory operator: their documents, log and price script."""
