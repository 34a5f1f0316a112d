// The record of one inliner's run, appended as a line of JSON for trace.py.
#pragma once

#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/InlineAdvisor.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"

#include <deque>
#include <mutex>

namespace es {

struct Site {
  std::string Caller, Callee;
  bool Optional;
  std::optional<int64_t> Cost;
  bool Inlined = false;
};

struct Trace {
  std::vector<std::string> FeatureNames;
  std::string Answers, Rows;
  std::deque<Site> Sites;

  void append(llvm::StringRef Path, llvm::StringRef Module) const {
    auto Text = [](llvm::StringRef Raw) {
      Raw.consume_front("\1"); // Remarks also name an `asm` label without its mark.
      return llvm::json::isUTF8(Raw) ? Raw.str() : llvm::json::fixUTF8(Raw);
    };
    llvm::json::Array SiteList;
    for (const Site &S : Sites)
      SiteList.push_back(
          llvm::json::Array{Text(S.Caller), Text(S.Callee), S.Inlined, S.Optional, S.Cost});
    llvm::json::Value Record = llvm::json::Object{{"module", Text(Module)},
                                                  {"features", FeatureNames},
                                                  {"answers", llvm::toHex(Answers)},
                                                  {"rows", llvm::toHex(Rows)},
                                                  {"sites", std::move(SiteList)}};
    static std::mutex Lock; // ThinLTO runs an inliner on each of its threads.
    std::lock_guard<std::mutex> Held(Lock);
    std::error_code Problem;
    llvm::raw_fd_ostream Out(Path, Problem, llvm::sys::fs::OF_Append);
    if (Problem)
      llvm::report_fatal_error("es-inliner: cannot write " + Path + ": " + Problem.message(),
                               false);
    Out << Record << '\n';
  }
};

// Passes advice on, and notes whether the inliner could follow it.
class WatchedAdvice final : public llvm::InlineAdvice {
public:
  WatchedAdvice(llvm::InlineAdvisor *Owner, llvm::CallBase &Call,
                llvm::OptimizationRemarkEmitter &Remarks, std::unique_ptr<InlineAdvice> Given,
                Site &Noted)
      : InlineAdvice(Owner, Call, Remarks, Given->isInliningRecommended()), Inner(std::move(Given)),
        Noted(Noted) {}

private:
  void recordInliningImpl() override {
    Noted.Inlined = true;
    Inner->recordInlining();
  }
  void recordInliningWithCalleeDeletedImpl() override {
    Noted.Inlined = true;
    Inner->recordInliningWithCalleeDeleted();
  }
  void recordUnsuccessfulInliningImpl(const llvm::InlineResult &Result) override {
    Inner->recordUnsuccessfulInlining(Result);
  }
  void recordUnattemptedInliningImpl() override { Inner->recordUnattemptedInlining(); }

  std::unique_ptr<InlineAdvice> Inner;
  Site &Noted;
};

} // namespace es
