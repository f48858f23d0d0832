#pragma once

// SandboxClient, AttachableSandboxClient and AnySandboxClient, which are defined in the first header below. A backend
// includes this one, which brings in all that a program needs to open its sandboxes and to run agents in them.
//
// In the header-only mode it includes the engine, so the code beneath the engine includes client_class.hpp instead.

#include <paddock/detail/sandbox/client_class.hpp>
#include <paddock/sandbox/snapshots.hpp>
#include <paddock/sandbox/workspace.hpp>

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/sandbox/client.ipp>
#endif
