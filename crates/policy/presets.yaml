# The calls that each of a policy's highRisk presets covers. docs/policy.md sums them up.
Payments:
  - methods: [POST, PUT, PATCH, DELETE]
    hosts: [api.stripe.com, api.paypal.com, api-m.paypal.com, "*.adyenpayments.com", connect.squareup.com,
            "*.braintreegateway.com", payments.braintree-api.com, api.checkout.com, api.mollie.com, api.razorpay.com,
            api.wise.com, openapi.alipay.com, api.mch.weixin.qq.com]
  - tools: [pay, "pay[_-]*", "*payment*", "*payout*", "charge*", "*[_-]charge*", "*refund*", "*purchase*",
            "*withdraw*", "*transfer*fund*", "*transfer*money*", "send*money*", "place*order*"]
Permissions:
  - methods: [POST, PUT, PATCH, DELETE]
    hosts: [iam.googleapis.com, "*.okta.com"]
  - methods: [POST, PUT, PATCH, DELETE]
    paths: ["/**/{roles,rolebindings,clusterroles,clusterrolebindings,roleAssignments,permissions,collaborators,acl}/**",
            "/**/*:setIamPolicy"]
  - tools: ["*permission*", "grant*", "*[_-]grant*", "*revoke*", "*{assign,add,set,change,remove}*role*", "*reset*password*",
            "*iam*policy*"]
Writes:
  - methods: [PUT, PATCH, DELETE]
  - tools: ["{create,update,delete,remove,insert,upsert,write,edit,drop,deploy}*",
            "*[_.-]{create,update,delete,remove,insert,upsert,write,edit,drop,deploy}*"]
Messages:
  - methods: [POST]
    hosts: [api.sendgrid.com, "api*.mailgun.net", api.postmarkapp.com, api.resend.com, api.twilio.com, hooks.slack.com]
  - methods: [POST]
    hosts: [slack.com, gmail.googleapis.com, graph.microsoft.com, api.telegram.org]
    paths: ["/api/chat.*", "/**/send*"]
  - tools: ["{send,notify,publish,reply}*", "*[_.-]{send,notify,publish,reply}*", "*post*{message,comment}*"]
