import pytest

from es.binaries.symbols import demangled, short_name, with_plain_names


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN2ns3Foo3barEi", "ns::Foo::bar(int)"),
        ("?foo@@YAXH@Z", "void __cdecl foo(int)"),
        ("_Z4nextB*i", "next(int)"),  # A policy's spelling of libc++'s version tag.
        ("i", "i"),  # A C function, though it is also the code for `int`.
        ("_Znonsense", "_Znonsense"),
        ("_Z3f\udcffi", "_Z3f\udcffi"),
    ],
)
def test_demangles_what_is_mangled(symbol, name):
    assert demangled(symbol) == name


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("main", "main"),
        ("a C name with <brackets", "a C name with <brackets"),
        ("ns::Foo::~Foo()", "ns::Foo::~Foo"),
        ("int const* std::find<int const*>(int const*, int) const &", "std::find"),
        ("std::__cxx11::list<std::pair<int, void (*)(int)>>::clear()", "std::list::clear"),
        ("(anonymous namespace)::name[abi:cxx11](int) (.llvm.123)", "name"),
        ("bool operator<<<T>(A<T> const&, int)", "operator<<"),
        ("A<int>::operator->() const", "A::operator->"),
        ("A::operator unsigned int() const", "A::operator unsigned int"),
        ("operator delete[](void*)", "operator delete[]"),
        ("A::f(int) const::$_0::operator()(int) const", "A::f::$_0::operator()"),
        ("decltype(fp->x) get<A>(A*)", "get"),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short


def test_names_inside_a_message_are_demangled():
    said = "error: in function _Z3putii void (i32, i32): MY_Z3fi and _Zero stay"
    assert with_plain_names(said) == said.replace("_Z3putii", "put(int, int)")
