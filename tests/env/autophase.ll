; Each construct that a reader of textual IR could take for something else.
%"struct.a, b" = type { i32, [2 x i64] }

@table = constant [2 x i32] [i32 0, i32 1]
@other = alias i32 (i32), ptr @pick

declare i32 @print(ptr, ...)

declare void @llvm.assume(i1 noundef)

declare i32 @personality(...)

declare <2 x i32> @pair(<2 x i32>, { i32, i32 })

define i32 @pick(i32 %i1) {
  %slot = alloca %"struct.a, b", align 8
  %many = alloca i8, i64 0, align 1
  switch i32 %i1, label %"an; end" [
    i32 0, label %loop
    i32 1, label %loop
    i32 7, label %"an; end"
  ]

loop:                                             ; preds = %loop, %0, %0
  %n = phi i64 [ 1, %0 ], [ 1, %0 ], [ %next, %loop ]
  %flag = phi i1 [ true, %0 ], [ true, %0 ], [ false, %loop ]
  %next = add nuw nsw i64 %n, 1
  %field = getelementptr inbounds %"struct.a, b", ptr %slot, i64 0, i32 1, i64 %n
  store atomic i64 0, ptr %field seq_cst, align 8
  %more = icmp ult i64 %next, 0
  br i1 %more, label %loop, label %"an; end"

"an; end":                                        ; preds = %loop, %0, %0
  %value = load i32, ptr getelementptr inbounds ([2 x i32], ptr @table, i64 0, i64 1), align 4
  %less = sub i32 0, %value
  %wide = zext i32 %less to i64
  %frozen = freeze i64 %wide
  ret i32 %less
}

define void @calls(ptr %p) personality ptr @personality {
entry:
  %a = tail call noundef range(i32 0, 2) i32 @pick(i32 noundef signext 1)
  %b = call i32 @other(i32 0)
  %c = call i32 %p(i64 5)
  %d = call i32 (ptr, ...) @print(ptr dereferenceable(1) @table, i8 1, double 1.000000e+00)
  %e = call <2 x i32> @pair(<2 x i32> <i32 1, i32 0>, { i32, i32 } { i32 1, i32 1 })
  %f = xor <2 x i32> %e, <i32 -1, i32 -1>
  %g = call i32 asm "mov $1, $0 ; (", "=r,r"(i32 1)
  call void @llvm.assume(i1 true) [ "align"(ptr %p, i64 8), "nonnull"(ptr %p) ]
  %h = invoke i32 @pick(i32 1)
          to label %done unwind label %caught

caught:                                           ; preds = %entry
  %both = landingpad { ptr, i32 }
          catch ptr null
  %which = extractvalue { ptr, i32 } %both, 1
  br label %done

done:                                             ; preds = %caught, %entry
  ret void
}
