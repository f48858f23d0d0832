add_dependencies(test_hosted paddock)
