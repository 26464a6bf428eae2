"""The basis of every method: blocks of encoded labels, an executor and the fitting loop."""
