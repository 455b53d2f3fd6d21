lr: {float: [1e-3, 10], log: true}
width: {int: [2, 64], log: true}
