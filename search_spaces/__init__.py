"""The preset search spaces, and the schema that reads them."""
