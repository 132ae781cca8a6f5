SECTIONS {
    .rom 0xf0000 : { *(.boot) *runtime.o(.text* .rodata*) . = 0xfff0; *(.reset) }
    .program 0x100000 : {
        program_start = .;
        *(.text* .rodata* .data* .got* .bss*)
        . = ALIGN(512);
        program_end = .;
    }
    stack_end = program_end + 0x100000;
    heap_start = stack_end;
    /DISCARD/ : { *(.eh_frame* .note* .comment) }
}
