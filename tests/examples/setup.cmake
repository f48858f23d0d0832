add_dependencies(test_examples agents_as_tools backends budgets chat guardrails handoffs hosted_tools mcp_sandbox mcp_test_server streaming tools
                 tracing)
