"""What an object looks like: views without faces or plates, their descriptor and their colour name."""
