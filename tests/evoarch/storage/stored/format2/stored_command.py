import sys

print(f"score={float(sys.argv[1]) ** 2}")
