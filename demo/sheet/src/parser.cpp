#include "formula.h"

namespace {

using Tree = std::unique_ptr<Formula>;

Tree literal(Value value) {
  auto tree = std::make_unique<Formula>();
  tree->value = std::move(value);
  return tree;
}

Tree call(std::string function) {
  auto tree = std::make_unique<Formula>();
  tree->kind = Formula::Kind::Call;
  tree->function = std::move(function);
  return tree;
}

Tree operation(std::string symbol, Tree left, Tree right) {
  if (!left || !right) return nullptr;
  Tree tree = call(std::move(symbol));
  tree->arguments.push_back(std::move(left));
  tree->arguments.push_back(std::move(right));
  return tree;
}

int precedence(const Token& token) {
  if (token.kind != Token::Kind::Symbol) return 0;
  if (token.spelling == "*" || token.spelling == "/") return 4;
  if (token.spelling == "+" || token.spelling == "-") return 3;
  if (token.spelling == "&") return 2;
  return token.spelling == "<" || token.spelling == ">" || token.spelling == "=";
}

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokenize(text)) {}

  Tree whole() {
    Tree tree = expression(0);
    return peek().kind == Token::Kind::End ? std::move(tree) : nullptr;
  }

 private:
  const Token& peek() const { return tokens_[at_]; }
  Token take() { return tokens_[at_ + 1 < tokens_.size() ? at_++ : at_]; }

  bool accept(const char* symbol) {
    bool found = peek().kind == Token::Kind::Symbol && peek().spelling == symbol;
    at_ += found;
    return found;
  }

  Tree expression(int weakest) {
    Tree left = operand();
    while (left && precedence(peek()) > weakest) {
      Token symbol = take();
      left = operation(symbol.spelling, std::move(left), expression(precedence(symbol)));
    }
    return left;
  }

  Tree operand() {
    if (accept("-")) return operation("-", literal(Value::number(0)), operand());
    if (accept("(")) {
      Tree inner = expression(0);
      return accept(")") ? std::move(inner) : nullptr;
    }
    Token token = take();
    if (token.kind == Token::Kind::Literal) return literal(token.value);
    if (token.kind != Token::Kind::Name) return nullptr;
    return accept("(") ? arguments(call(token.spelling)) : cells(token.spelling);
  }

  Tree arguments(Tree tree) {
    do {
      tree->arguments.push_back(expression(0));
      if (!tree->arguments.back()) return nullptr;
    } while (accept(";"));
    return accept(")") ? std::move(tree) : nullptr;
  }

  Tree cells(const std::string& name) {
    std::optional<Address> first = Address::parse(name);
    std::optional<Address> last = accept(":") ? Address::parse(take().spelling) : first;
    if (!first || !last) return nullptr;
    auto tree = std::make_unique<Formula>();
    tree->kind = Formula::Kind::Cells;
    tree->cells = cells_between(*first, *last);
    return tree;
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
};

}  // namespace

std::unique_ptr<Formula> parse_formula(std::string_view text) { return Parser(text).whole(); }
