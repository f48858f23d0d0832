add_dependencies(test_examples agents_as_tools backends best_of_n chat guardrails handoffs hosted_tools mcp_sandbox mcp_test_server service streaming tools
                 tracing)
