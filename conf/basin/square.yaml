name: square
