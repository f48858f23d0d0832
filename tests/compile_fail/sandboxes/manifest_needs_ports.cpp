// expect: the backend lacks a feature
// expect: Feature::ports
#include <paddock/sandbox/workspace.hpp>
namespace pd = paddock;

struct Sealed {
  static constexpr std::string_view name = "sealed";
  static constexpr pd::Feature features = pd::Feature::isolation;
  [[nodiscard]] std::unique_ptr<pd::SessionDriver> create(const pd::ManifestSpec&, const std::stop_token&) const;
};

int main() { (void)pd::open_sandbox(Sealed{}, pd::Manifest{pd::expose(8000)}); }
