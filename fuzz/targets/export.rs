#![cfg_attr(fuzzing, no_main)]

lychgate_fuzz::target!(export);
