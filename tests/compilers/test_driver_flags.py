from es.compilers.driver_flags import without_outputs


def test_only_the_flags_that_name_outputs_are_dropped():
    outputs = "-o a.o -ob.o --output=c.o -MD -MF a.d -MTa.o -Wp,-MMD,a.d -ftime-trace=t -save-temps"
    others = "-Oz -Xlinker -o -order_file order.txt -object -ftime-trace -c a.c"
    assert without_outputs(f"{outputs} {others} {outputs}".split()) == others.split()
