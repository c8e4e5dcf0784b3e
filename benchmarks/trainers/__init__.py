"""The product and its peers, each as `build(case)`, which returns a function that takes one step."""
