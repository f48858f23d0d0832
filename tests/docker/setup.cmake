add_dependencies(test_docker paddock backends)
set(shared_service docker)
