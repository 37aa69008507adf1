# The parts of made-up customer messages. A language model wrote them and gave them their labels.
# {a|b} stands for one of a and b.
teams:
  billing:
    phrases:
      - "{I was|We were|My card was} {charged|billed} {twice|too much|the wrong amount} {this month|in May|for one order}."
      - "{Where can I find|Could you send|I never got} {the invoice|a receipt|last month's bill}?"
      - "{There is|I see|What is} {a fee|an extra charge|a tax} on my {statement|bill} that I don't recognise."
      - "{My payment|The direct debit|The card payment} {failed|was declined|did not go through}."
      - "{How do I|I need to} {change|update} {my payment method|the card on file|our VAT number}."
  technical:
    phrases:
      - "The {app|site|editor} {crashes|freezes|goes blank} when I {open the settings|upload a photo|press save}."
      - "I get {error 500|a timeout|a strange error} {on every page|after the update|during export}."
      - "{Search|Sync|Printing|The dashboard} {has stopped working|is very slow|does nothing}."
      - "{Notifications|My changes|The charts} {never show up|keep disappearing} on {Android|my laptop|Firefox}."
      - "The {installer|update|download} {hangs|gets stuck|fails} {halfway|at 99%|every time}."
  shipping:
    phrases:
      - "My {parcel|order|package} {has not arrived|is a week late|was due on Monday}."
      - "{Tracking|The courier} says {delivered|it was signed for}, but {nothing is here|I have no box}."
      - "{Can you|Please} {send it to|redirect it to|leave it at} {my office|a new address|the pickup point}."
      - "When will {the chair|my shoes|the second box} {ship|be dispatched|get here}?"
      - "The driver {went to the wrong house|never rang|missed the slot}."
  returns:
    phrases:
      - "The {jacket|lamp|kettle|case} {doesn't fit|is the wrong colour|is not as pictured}, so I'd like to send it back."
      - "{How do I get|Please send me|I lost} {a return label|the return form}."
      - "Can I {swap|exchange} {these boots|the shirt|it} for {a larger size|another model}?"
      - "I {changed my mind about|no longer want} the {desk|blender|headphones} I received."
      - "You got my return {last week|ten days ago}, so where is {my money|the refund}?"
  account:
    phrases:
      - "I {forgot|can't reset|need to change} my {password|PIN|user name}."
      - "I'm {locked out|unable to sign in|logged out for good} {since yesterday|on my new phone}."
      - "The {verification code|login link|confirmation mail} {never comes|has expired}."
      - "Please {delete|close|merge} my {profile|old account} and its data."
      - "{Somebody else|A stranger} {has logged in as me|changed my email}."
  sales:
    phrases:
      - "How much is {the annual plan|a licence|the pro tier} for {ten people|a school|a small firm}?"
      - "Do you {offer|have} {a student discount|a free trial|bulk prices}?"
      - "{We would like|Can I book} {a demo|a quote|a call about the enterprise plan}."
      - "{What is the difference between|Should I pick} {basic and premium|the two models}?"
      - "Will {the blue one|the new model|size 42} be {in stock|on sale} {soon|again}?"
# Each of these could go to either team.
unclear:
  - ["The {checkout|payment page} shows an error when I pay.", billing, technical]
  - ["The {vase|screen|box} arrived {broken|crushed}.", shipping, returns]
  - ["The login page {keeps reloading|rejects me}.", account, technical]
  - ["What would I pay if I {added a seat|moved to the larger plan}?", sales, billing]
anger:
  - ["", "{Thanks|Thank you|Cheers}{!|.}", "Hope you can help.", "{Kind regards|Have a nice day}."]
  - ["{This is|It's getting} {annoying|tiresome|a nuisance}.", "I {expected better|am not impressed}.", "Not ideal."]
  - ["This is {outrageous|a disgrace|a scam}!", "I am {furious|livid|sick of you}!", "{Worst|Most useless} company ever!"]
