add_dependencies(test_program paddock demo)
