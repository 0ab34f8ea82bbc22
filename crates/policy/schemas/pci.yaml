# Card data other than the number, which a built-in detector finds.
apiVersion: tracekeep.dev/v1alpha1
kind: RedactionSchema
metadata: {name: pci}
spec:
  rules:
    - name: card
      keys: [pan, card_number]
    - name: card_secret
      keys: [cvv, cvv2, cvc, cvc2, security_code, pin, pin_block, track1, track2]
    - name: card_secret
      pattern: '(?i)(?-u:\b)(?:cv[cv]2?|security code|pin)(?: code| number)?(?: is)? (?<value>[0-9]{3,6})(?-u:\b)'
    - name: cardholder
      keys: [cardholder, cardholder_name, name_on_card]
    - name: expiry
      keys: [expiry, expiry_date, expiration_date, exp_month, exp_year]
  examples:
    - input: 'Use 4111 1111 1111 1111, expiry: 12/29, and the CVV is 123'
      output: 'Use [CARD], expiry: [EXPIRY], and the CVV is [CARD_SECRET]'
    - input: '{"cardHolder": "A. Buyer", "cvc": 123, "amount": 20}'
      output: '{"cardHolder": "[CARDHOLDER]", "cvc": "[CARD_SECRET]", "amount": 20}'
