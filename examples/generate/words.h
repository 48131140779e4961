/* Pre-tokenizers, which split text into the words that merges stay within. */
#ifndef EXAMPLES_WORDS_H
#define EXAMPLES_WORDS_H

#include "common.h"

/* Each consumes one word of a UTF-8 text that is not empty. */
void skip_gpt2_word(string *text);
void skip_smollm_word(string *text); /* GPT-2's, between digits that are words by themselves */
void skip_llama3_word(string *text);
void skip_qwen2_word(string *text); /* Llama 3's, with one digit a word where that has three */

#endif
