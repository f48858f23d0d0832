#pragma once

#include <string_view>

#include <paddock/backends/modal_options.hpp>
#include <paddock/core/config.hpp>
#include <paddock/detail/backends/hosted/backend.hpp>

// Link the CMake target paddock::modal.
namespace paddock {

/// Runs commands in a sandbox of Modal, through its gRPC interface, which Modal may change without notice. Pausing
/// saves the files as an image and ends the sandbox. Anyone who knows the address of an exposed port can reach it.
class Modal : public detail::hosted::Backend {
 public:
  static constexpr std::string_view name = "modal";
  static constexpr Feature features = Feature::isolation | Feature::terminals | Feature::ports;
  static constexpr bool denies_egress = true;
  static constexpr bool pauses = true;

  Modal() : Modal(ModalOptions{}) {}

  /// Throws UserError for a missing or bad option. It connects to nothing yet.
  PADDOCK_INLINE explicit Modal(const ModalOptions& options);
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/modal/modal.ipp>
#endif
