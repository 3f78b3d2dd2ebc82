"""The graph form that every source yields and every later stage works on: TFLite's ops, as objects."""
