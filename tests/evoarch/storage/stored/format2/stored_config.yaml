x: 0
target: 0.25
