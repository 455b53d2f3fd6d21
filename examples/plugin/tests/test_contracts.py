from evoarch.testing import contracts

test_contracts = contracts("evoarch_example")
