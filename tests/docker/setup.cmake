add_dependencies(test_docker paddock backends)
