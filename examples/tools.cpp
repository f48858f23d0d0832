// Typed tools, a context that reaches them, and a typed answer.

#include <iostream>

#include <paddock/paddock.hpp>

namespace pd = paddock;

struct Stock {
  std::map<std::string, int> counts{{"hay", 12}, {"oats", 0}};
};

struct Lookup {
  std::string product;
  static constexpr std::array descriptions{pd::Description{"product", "In lower case"}};
};

struct Reorder {
  std::vector<std::string> products;
};

int main() try {
  const auto count =
      pd::tool<"count">("How many bags of a product are in stock", [](const Lookup& lookup, const Stock& stock) {
        if (!stock.counts.contains(lookup.product))
          throw std::runtime_error("we do not sell that");  // goes to the model
        return stock.counts.at(lookup.product);
      });
  const auto buyer = pd::agent<"buyer", Reorder>({.instructions = "Reorder what has run out."}, count);

  const Stock stock;
  const auto result = pd::Runner{pd::OpenAI::from_env()}.run(buyer, "Check the hay and the oats.", stock);
  for (const auto& product : result.final_output.products) std::cout << "reorder " << pd::printable(product) << '\n';
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
