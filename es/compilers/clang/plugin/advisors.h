// The two advisors: decisions by name on top of the compiler's own, or on top of a network.
#pragma once

#include "arithmetic.h"
#include "scope.h"
#include "trace.h"

#include "llvm/Analysis/AssumptionCache.h"
#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/InlineModelFeatureMaps.h"
#include "llvm/Analysis/MLInlineAdvisor.h"
#include "llvm/Analysis/ProfileSummaryInfo.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/Analysis/TargetTransformInfo.h"

namespace es {
using namespace llvm;

using Advice = std::unique_ptr<InlineAdvice>;

// What both advisors keep for one run over a module.
struct Run {
  Run(Module &M, const Settings &Given, bool AtLink)
      : M(M), Given(Given), Calls(M, Given, AtLink) {}

  ~Run() {
    if (!Given.TracePath.empty())
      Record.append(Given.TracePath, M.getSourceFileName());
  }

  Site &note(CallBase &Call, bool Optional, std::optional<int64_t> Cost) {
    Function &Caller = *Call.getCaller(), &Callee = *Call.getCalledFunction();
    return Record.Sites.emplace_back(
        Site{Calls.place(Caller).Symbol.str(), Calls.place(Callee).Symbol.str(), Optional, Cost});
  }

  Module &M;
  const Settings &Given;
  Scope Calls;
  Trace Record;
};

// Moves the threshold of a named call, exactly as the route by function attributes does.
class NamesAdvisor final : public InlineAdvisor {
public:
  NamesAdvisor(std::unique_ptr<Run> Started, FunctionAnalysisManager &FAM, InlineParams Usual,
               InlineContext Context)
      : InlineAdvisor(Started->M, FAM, Context), State(std::move(Started)), Params(Usual),
        Compiler(M, FAM, Usual, Context) {
    // Short of the full cost, the analysis gives up at its usual threshold before it reads ours.
    if (!State->Given.Decisions.empty() || State->Given.TraceSites)
      Params.ComputeFullInlineCost = true;
    Thorough.emplace(M, FAM, Params, Context);
  }

private:
  Advice getAdviceImpl(CallBase &Call) override {
    bool Covered = State->Calls.covers(Call);
    AttributeList Before = Call.getAttributes();
    if (auto Inline = Covered ? State->Calls.decision(Call) : std::nullopt)
      Call.addFnAttr(Attribute::get(Call.getContext(), "function-inline-threshold",
                                    *Inline ? "100000" : "-100000"));
    Advice Given = (Covered ? *Thorough : Compiler).getAdvice(Call);
    Call.setAttributes(Before);
    if (!State->Given.TraceSites)
      return Given;
    std::optional<int64_t> Cost = variableCost(Call);
    Site &Noted = State->note(Call, Covered && Cost, Cost);
    return std::make_unique<WatchedAdvice>(this, Call, getCallerORE(Call), std::move(Given), Noted);
  }

  // Nothing where the call must, or cannot, be inlined.
  std::optional<int64_t> variableCost(CallBase &Call) {
    InlineCost Cost = getInlineCost(
        Call, Params, FAM.getResult<TargetIRAnalysis>(*Call.getCalledFunction()),
        [&](Function &F) -> auto & { return FAM.getResult<AssumptionAnalysis>(F); },
        [&](Function &F) -> const auto & { return FAM.getResult<TargetLibraryAnalysis>(F); },
        [&](Function &F) -> auto & { return FAM.getResult<BlockFrequencyAnalysis>(F); },
        FAM.getResult<ModuleAnalysisManagerFunctionProxy>(*Call.getCaller())
            .getCachedResult<ProfileSummaryAnalysis>(M));
    return Cost.isVariable() ? std::optional<int64_t>(Cost.getCost()) : std::nullopt;
  }

  std::unique_ptr<Run> State;
  InlineParams Params;
  DefaultInlineAdvisor Compiler;
  std::optional<DefaultInlineAdvisor> Thorough;
};

// Only holds the features that LLVM's advisor fills in.
class FeatureStore final : public MLModelRunner {
public:
  FeatureStore(LLVMContext &Context, const std::vector<TensorSpec> &Specs)
      : MLModelRunner(Context, Kind::NoOp, Specs.size()) {
    for (size_t Index = 0; Index < Specs.size(); ++Index)
      setUpBufferForTensor(Index, Specs[Index], nullptr);
  }

private:
  void *evaluateUntyped() override { return nullptr; }
};

// LLVM's own advisor computes the features, and keeps back the calls that no policy may decide.
class NetworkAdvisor final : public MLInlineAdvisor {
public:
  NetworkAdvisor(std::unique_ptr<Run> Started, ModuleAnalysisManager &MAM, InlineParams Params,
                 InlineContext Context)
      : MLInlineAdvisor(Started->M, MAM, featureStore(Started->M.getContext()),
                        [this](CallBase &Call) { return compilerInlines(Call); }),
        State(std::move(Started)), Compiler(M, FAM, Params, Context) {
    StringMap<const int64_t *> ByName;
    for (auto [Index, Spec] : enumerate(FeatureMap))
      if (Spec.isElementType<int64_t>() && Spec.getElementCount() == 1) {
        State->Record.FeatureNames.push_back(Spec.name());
        Features.push_back(ByName[Spec.name()] = ModelRunner->getTensor<int64_t>(Index));
      }
    CalleeFacts.resize(State->Given.Net.Facts.Names.size());
    for (auto [Index, Name] : enumerate(State->Given.Net.Facts.Names)) {
      State->Record.FeatureNames.push_back(Name.str());
      Features.push_back(ByName[Name] = &CalleeFacts[Index]);
    }
    Net.emplace(State->Given.Net, [&](StringRef Name) { return ByName.lookup(Name); });
  }

private:
#if LLVM_VERSION_MAJOR >= 22
  static std::function<std::unique_ptr<MLModelRunner>(const std::vector<TensorSpec> &)>
  featureStore(LLVMContext &Context) {
    return [&Context](const auto &Specs) { return std::make_unique<FeatureStore>(Context, Specs); };
  }
#else
  static std::unique_ptr<MLModelRunner> featureStore(LLVMContext &Context) {
    return std::make_unique<FeatureStore>(Context, FeatureMap);
  }
#endif

  Advice getAdviceImpl(CallBase &Call) override {
    Noted = nullptr;
    Advice Given = State->Calls.covers(Call) ? MLInlineAdvisor::getAdviceImpl(Call)
                                             : getMandatoryAdvice(Call, compilerInlines(Call));
    if (!Noted)
      return Given;
    return std::make_unique<WatchedAdvice>(this, Call, getCallerORE(Call), std::move(Given),
                                           *Noted);
  }

  std::unique_ptr<MLInlineAdvice> getAdviceFromModel(CallBase &Call,
                                                     OptimizationRemarkEmitter &Remarks) override {
    std::optional<bool> Named = State->Calls.decision(Call);
    bool CanDecide = loadFacts(Call);
    bool Inline = Named ? *Named : CanDecide ? Net->decide() : compilerInlines(Call);
    State->Record.Answers += static_cast<char>(Inline);
    if (State->Given.TraceRows)
      for (const int64_t *Value : Features)
        State->Record.Rows.append(reinterpret_cast<const char *>(Value), sizeof(*Value));
    note(Call, true);
    return std::make_unique<MLInlineAdvice>(this, Call, Remarks, Inline);
  }

  std::unique_ptr<MLInlineAdvice> getMandatoryAdviceImpl(CallBase &Call) override {
    note(Call, false);
    // Full LTO's pass for always_inline comes here directly, and is not watched.
    if (Noted)
      Noted->Inlined = true;
    Noted = nullptr;
    return MLInlineAdvisor::getMandatoryAdviceImpl(Call);
  }

  // False if the network reads facts of the link, and there are none of this callee.
  bool loadFacts(CallBase &Call) {
    if (CalleeFacts.empty())
      return true;
    const int64_t *Found =
        findFacts(State->Given.Net.Facts, State->Calls.place(*Call.getCalledFunction()));
    for (size_t Index = 0; Index < CalleeFacts.size(); ++Index)
      CalleeFacts[Index] = Found ? Found[Index] : 0;
    return Found;
  }

  void note(CallBase &Call, bool Optional) {
    int64_t Cost = *ModelRunner->getTensor<int64_t>(FeatureIndex::cost_estimate);
    Noted = State->Given.TraceSites ? &State->note(Call, Optional, Cost) : nullptr;
  }

  bool compilerInlines(CallBase &Call) {
    Advice Given = Compiler.getAdvice(Call);
    Given->recordUnattemptedInlining();
    return Given->isInliningRecommended();
  }

  std::unique_ptr<Run> State;
  DefaultInlineAdvisor Compiler;
  std::vector<int64_t> CalleeFacts;
  std::vector<const int64_t *> Features;
  std::optional<BoundNetwork> Net;
  Site *Noted = nullptr;
};

} // namespace es
