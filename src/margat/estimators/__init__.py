"""The Python interface: `NodeClassifier`, `NodeRegressor`, and the functions that go with them."""
